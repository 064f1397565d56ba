// The device half of `gpuwhy check`: the functions that the Sanitizer API calls from inside the program's kernels.
// It is also plain C, so that the tests can run it with no GPU. After a change, see make-ptx.
#include "hardware.cuh"
#include "floats.cuh"
#include "report.cuh"
#include "memory.cuh"
#include "threads.cuh"
#include "races.cuh"
#include "values.cuh"
