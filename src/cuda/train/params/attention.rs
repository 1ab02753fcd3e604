// For `kernels/train/attention.cu`.
