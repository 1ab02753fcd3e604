// For `kernels/train/score.cu`.
