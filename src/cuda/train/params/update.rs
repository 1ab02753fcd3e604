// For `kernels/train/update.cu`.
