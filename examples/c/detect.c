// Prints the diseases in a photo, which is a binary PPM file without comments.
//
//     cc detect.c $(pkg-config --cflags --libs gdfc) -o detect
//     ffmpeg -i leaf.jpg leaf.ppm && ./detect leaf.ppm

#include <gdfc.h>
#include <stdio.h>
#include <stdlib.h>

// Returns the pixels, to be freed, or null.
static void* read_ppm(const char* path, GdfcFrame* frame) {
  FILE* file = fopen(path, "rb");
  if (!file) return NULL;
  size_t width, height;
  int peak;
  void* pixels = NULL;
  if (fscanf(file, "P6 %5zu %5zu %3d%*c", &width, &height, &peak) == 3 && peak == 255) {
    const size_t pitch = 3 * width;
    pixels = calloc(height, pitch);
    // If the file is cut off, the size says so, and gdfc refuses the frame.
    const size_t size = pixels ? fread(pixels, pitch, height, file) * pitch : 0;
    *frame = (GdfcFrame){.width = width, .height = height, .format = GDFC_RGB, .pixels = {pixels, size, pitch}};
  }
  fclose(file);
  return pixels;
}

int main(int argc, char** argv) {
  GdfcFrame frame;
  void* pixels = argc == 2 ? read_ppm(argv[1], &frame) : NULL;
  if (!pixels) {
    fprintf(stderr, "usage: detect PHOTO.ppm\n");
    return 2;
  }

  GdfcModel* model = NULL;
  GdfcDetector* detector = NULL;
  const GdfcResult* result = NULL;
  GdfcStatus status = gdfc_model_shipped(&model);
  if (status == GDFC_OK) status = gdfc_detector_new(model, NULL, &detector);
  if (status == GDFC_OK) status = gdfc_detect(detector, &frame, 1, &result);

  if (status == GDFC_OK) {
    fprintf(stderr, "device: %s (%s)\n", gdfc_detector_device(detector), gdfc_detector_device_note(detector));
    for (size_t i = 0; i < result->count; ++i) {
      const GdfcBox box = result->boxes[i];
      printf("%s %.9g %.9g %.9g %.9g %.9g\n", gdfc_model_class_name(model, box.class_index), box.score, box.left,
             box.top, box.right, box.bottom);
    }
  } else {
    fprintf(stderr, "error: %s\n", gdfc_last_error());
  }
  gdfc_detector_free(detector);
  gdfc_model_free(model);
  free(pixels);
  return status == GDFC_OK ? 0 : 1;
}
