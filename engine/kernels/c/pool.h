/* The threads and the working memory that all kernels share. One caller at a time: module.c holds a lock. */
#ifndef TILETUNE_POOL_H
#define TILETUNE_POOL_H

#include "kernels.h"

enum { MAX_THREADS = 256 };

typedef void Task(const void *job, Index task, int thread);

void use_threads(int count);
int thread_count(void);

/* For the child of a fork, which has none of the helpers. It starts its own when it needs them. */
void forget_helpers(void);

/* Runs tasks 0 to count − 1. Each thread takes a run of them in order, then helps the others with theirs. */
void run_tasks(Task *task, const void *job, Index count);

/* Aligned to a page, and valid until the next call. NULL if there is no memory. */
void *workspace(size_t bytes);

#endif
