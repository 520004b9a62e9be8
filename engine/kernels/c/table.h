/* Every kernel, compiled for the instruction set and the micro-kernel of the file that includes this. */
#include "adamw.h"
#include "attention.h"
#include "block.h"
#include "dot.h"
#include "elementwise.h"
#include "int8.h"
#include "matmul.h"

const Kernels TABLE = {
    NAME,      matmul,        pack_once,   adamw,        norm,          activation, rope,
    attention, cross_entropy, column_sums, take_columns, inner_product, spin,
};

#ifdef END_TARGET
END_TARGET
#endif
