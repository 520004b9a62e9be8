/* Compiles the rest of a file, up to the end of table.h, for the extensions that TARGET lists.
 *
 * The tests define EMULATED and bring these instructions in plain C, to run every kernel on a CPU that lacks them. */
#include <math.h>
#include <string.h>

#include "pool.h"

#define PRAGMA(text) _Pragma(#text)
#if defined(EMULATED)
#define BEGIN_TARGET(extensions)
#elif defined(__clang__)
#define BEGIN_TARGET(extensions) PRAGMA(clang attribute push(__attribute__((target(extensions))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(extensions) PRAGMA(GCC target(extensions))
#endif

BEGIN_TARGET(TARGET)
