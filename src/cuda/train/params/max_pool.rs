// For `kernels/train/max_pool.cu`.
