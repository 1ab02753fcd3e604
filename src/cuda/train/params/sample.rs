// For `kernels/train/sample.cu`.
