/* The matmul of every float format: one fused multiply-add per weight, in column order. Needs load_weights(). */
#ifdef MOE_GPU
#include "kernels/gpu/float_products.h"
#else
#include "kernels/formats/float_tiles.h"
#endif
