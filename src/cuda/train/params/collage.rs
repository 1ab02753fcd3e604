// For `kernels/train/collage.cu`.
