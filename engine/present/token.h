/* The token of an element, as JSON and in words. */
#ifndef RD_PRESENT_TOKEN_H
#define RD_PRESENT_TOKEN_H

#include "base/json.h"
#include "model/tokens.h"

/* It is JSON's null if the token is not known. */
json_t *rd_token_object(const struct rd_token_of *token);
/* Such as `request "x"`, and `position 7 (id 42) of request "x"`. */
struct rd_error rd_sequence_text(const struct rd_token_of *token);
struct rd_error rd_token_text(const struct rd_token_of *token);
/* Add a sentence on the element that was just named, if its token is known. */
void rd_say_token(json_t *sentences, const struct rd_token_of *token);

#endif
