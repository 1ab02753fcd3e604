// For `kernels/train/norm.cu`.
