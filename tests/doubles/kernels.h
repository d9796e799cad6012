/* What the kernels of engine/kernels are meant to do, done with the host's code. PoCL runs the real ones. */
#ifndef RD_DOUBLE_KERNELS_H
#define RD_DOUBLE_KERNELS_H

#include "runtime.h"

/* The task's `from`, `to` and `outputs` are device addresses, and its `count` is the number of groups. */
void run_pack(struct task *task);
void run_digest(struct task *task);
void run_relay(struct task *task);
void run_sum_batch(struct task *task);
void run_histogram(struct task *task);
void run_histogram_batch(struct task *task);
void run_histogram_relay(struct task *task);
void run_store(struct task *task);

/* What the kernels have read of tensors, and written to the host as results. */
extern _Atomic uint64_t tensor_bytes_read, result_bytes_sent;

#endif
