/* GATE on a vector, for its own kernel and for the matmuls that apply it to their results. */
#ifndef SPK_CPU_TUNED_GATE_H
#define SPK_CPU_TUNED_GATE_H

#include "cpu/tuned/vector.h"

#include <sparkplug/ops.h>

/* Every activation but ReLU is sigmoid(g * (slope + cubic * g * g)), or that times g. */
typedef struct spk_gate {
    bool times_gate;
    float slope;
    float cubic;
    float limit;
    float offset;
    bool rectifies;
} spk_gate;

SPK_INLINE spk_gate spk_gate_of(const spk_parameters *parameters) {
    uint32_t activation = parameters->gate.activation;
    spk_gate gate = {
        activation != SPK_ACTIVATION_SIGMOID, 1, 0, parameters->gate.limit, parameters->gate.offset,
        activation == SPK_ACTIVATION_RELU};
    if (activation == SPK_ACTIVATION_GELU) { /* (1 + tanh(u)) / 2 is sigmoid(2u) */
        gate.slope = 1.5957691216F;
        gate.cubic = 1.5957691216F * 0.044715F;
    } else if (activation == SPK_ACTIVATION_QUICK_GELU) {
        gate.slope = 1.702F;
    }
    return gate;
}

SPK_INLINE spk_floats spk_apply_gate(const spk_gate *gate, spk_floats g, spk_floats x) {
    if (gate->limit > 0) { /* by comparisons, which keep a NaN */
        spk_floats limit = spk_splat(gate->limit);
        g = spk_select(g > limit, limit, g);
        x = spk_select(x > limit, limit, spk_select(x < -limit, -limit, x));
    }
    if (gate->rectifies) {
        return spk_select(g < 0.0F, spk_splat(0), g) * (x + gate->offset);
    }
    spk_floats logit = g * spk_fma(g * gate->cubic, g, spk_splat(gate->slope));
    return (gate->times_gate ? g : spk_splat(1.0F)) / (1.0F + spk_exp(-logit)) * (x + gate->offset);
}

#endif
