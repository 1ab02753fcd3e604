// For `kernels/train/conv.cu`.
