// For `kernels/train/arrays.cu`.
