/* Reading one layer of a config, from a text or from a file. It is at most 4 MiB of UTF-8, nested at most 32 deep, and
 * must not repeat a key. A byte order mark, CRLF, and any letter case in enumerated values are accepted. */
#ifndef RD_LAYER_H
#define RD_LAYER_H

#include "base/json.h"
#include "base/os.h"

#define RD_MAX_CONFIG_BYTES (4 * RD_MIB)
#define RD_MAX_CONFIG_DEPTH 32

/* Parse a JSON object that is within a config's limits of size and depth. */
int rd_layer_parse_document(const char *text, size_t nbytes, json_t **document, struct rd_error *err);
/* Make a layer from a file. */
int rd_layer_read(const char *path, json_t **layer, struct rd_error *err);
/* A file's stamp changes with every edit or replacement of it. It is 0 if `path` is NULL or names no file. */
json_int_t rd_layer_stamp(const char *path);

#endif
