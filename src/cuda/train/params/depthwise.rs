// For `kernels/train/depthwise.cu`.
