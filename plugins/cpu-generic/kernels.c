/* cpu-generic: the reference kernels, and nothing over them. */
#include "cpu-generic/reference.h"

void spk_choose_kernels(spk_kernels *kernels) {
    spk_use_reference(kernels);
}
