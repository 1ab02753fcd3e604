// For `kernels/train/elementwise.cu`.
