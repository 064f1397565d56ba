// Scores the best local alignment of two proteins, one anti-diagonal per launch.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>

#define CHECK(call)                                                                   \
  do {                                                                                \
    cudaError_t status = (call);                                                      \
    if (status != cudaSuccess) {                                                      \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, cudaGetErrorString(status)); \
      exit(1);                                                                        \
    }                                                                                 \
  } while (0)

constexpr int MATCH = 3, MISMATCH = -2, GAP = -3;

__global__ void set_borders(int* table, int rows, int columns, bool fixed) {
  int k = blockIdx.x * blockDim.x + threadIdx.x;
  if (k <= columns) table[k] = 0;
  int end = fixed ? rows + 1 : rows;
  if (k > 0 && k < end) table[k * (columns + 1)] = 0;
}

__global__ void fill_diagonal(const char* a, const char* b, int* table, int rows, int columns, int diagonal,
                              int* best) {
  int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
  int j = diagonal - i;
  if (i > rows || j < 1 || j > columns) return;
  int pitch = columns + 1;
  int paired = table[(i - 1) * pitch + j - 1] + (a[i - 1] == b[j - 1] ? MATCH : MISMATCH);
  int above = table[(i - 1) * pitch + j] + GAP;
  int left = table[i * pitch + j - 1] + GAP;
  int score = max(max(paired, 0), max(above, left));
  table[i * pitch + j] = score;
  atomicMax(best, score);
}

int main(int argc, char** argv) {
  const bool fixed = argc > 1 && !strcmp(argv[1], "fixed");
  const char* residues = "ACDEFGHIKLMNPQRSTVWY";
  std::mt19937 rng(5);
  std::string target;
  for (int i = 0; i < 76; i++) target += residues[rng() % 20];
  std::string query = target.substr(20, 36);
  for (int i = 0; i < 6; i++) query[rng() % query.size()] = residues[rng() % 20];
  const int rows = (int)query.size(), columns = (int)target.size();

  char *a, *b;
  int *table, *best;
  CHECK(cudaMalloc(&a, rows));
  CHECK(cudaMalloc(&b, columns));
  CHECK(cudaMalloc(&table, (rows + 1) * (columns + 1) * sizeof(int)));
  CHECK(cudaMalloc(&best, sizeof(int)));
  CHECK(cudaMemcpy(a, query.data(), rows, cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy(b, target.data(), columns, cudaMemcpyHostToDevice));
  CHECK(cudaMemset(best, 0, sizeof(int)));

  set_borders<<<std::max(rows, columns) / 64 + 1, 64>>>(table, rows, columns, fixed);
  for (int diagonal = 2; diagonal <= rows + columns; diagonal++)
    fill_diagonal<<<(rows + 63) / 64, 64>>>(a, b, table, rows, columns, diagonal, best);
  CHECK(cudaGetLastError());

  int score;
  CHECK(cudaMemcpy(&score, best, sizeof(int), cudaMemcpyDeviceToHost));
  printf("best local score %d\n", score);
  CHECK(cudaFree(a));
  CHECK(cudaFree(b));
  CHECK(cudaFree(table));
  CHECK(cudaFree(best));
}
