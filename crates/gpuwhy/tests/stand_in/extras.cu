// What bugs.cu lacks. extras.cubin is `nvcc -cubin -arch=sm_90` of this, and lines.cubin has `-lineinfo` too.
__device__ float table[32];

__global__ void raise_table() { table[threadIdx.x] = 1; }

__global__ void tally(float* out) {
  __shared__ float total;
  total = 0;
  __syncthreads();
  atomicAdd(&total, out[threadIdx.x]);
  __syncthreads();
  out[threadIdx.x] = total;
}

__global__ void fenced(float* out) {
  out[threadIdx.x] = out[threadIdx.x + 32] + 1;
  __threadfence();
}

__global__ void add_next(float* out) {
  float own = out[threadIdx.x];
  out[threadIdx.x] = own + __shfl_down_sync(__activemask(), own, 8);
}
