/* Tell llama.cpp's warm-up from real work. Any thread. */
#ifndef RD_GGML_WARMUP_H
#define RD_GGML_WARMUP_H

/* The program has called llama_set_warmup. */
void rd_warmup_announce(bool begins);

/* Whether to leave out the graph that this thread is about to compute. */
bool rd_warmup_is_under_way(void);

#endif
