// For measure.py: detects in a frame of noise again and again, and prints each call's seconds, the engine's share of
// them, and the number of boxes.

#include <gdfc.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WIDTH = 1280, HEIGHT = 720 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static void check(GdfcStatus status) {
  if (status != GDFC_OK) fprintf(stderr, "error: %s\n", gdfc_last_error()), exit(1);
}

int main(int argc, char** argv) {
  if (argc != 5) return fprintf(stderr, "usage: through_c DEVICE SIDE BOXES CALLS\n"), 2;
  static uint8_t pixels[HEIGHT * WIDTH * 3];
  for (size_t i = 0; i < sizeof pixels; ++i) pixels[i] = rand();
  const GdfcFrame frame = {WIDTH, HEIGHT, GDFC_RGB, .pixels = {pixels, sizeof pixels, 3 * WIDTH}};

  GdfcModel* model;
  GdfcDetector* detector;
  check(gdfc_model_shipped(&model));
  const GdfcOptions options = {.device = argv[1], .image_height = atoi(argv[2]), .image_width = atoi(argv[2])};
  check(gdfc_detector_new(model, &options, &detector));
  check(gdfc_set_thresholds(detector, &(GdfcThresholds){.confidence = 0, .iou = 1, .max_detections = atoi(argv[3])}));
  for (int call = 0; call < atoi(argv[4]); ++call) {
    const GdfcResult* result;
    const double start = now();
    check(gdfc_detect(detector, &frame, 1, &result));
    const double whole = now() - start;
    printf("%.9f %.9f %zu\n", whole, result->seconds, result->count);
  }
  gdfc_detector_free(detector);
  gdfc_model_free(model);
}
