/* Errors as OpenAI shapes them. */
#ifndef MOE_SERVER_OPENAI_ERROR_H
#define MOE_SERVER_OPENAI_ERROR_H

#include "base/bytes.h"

/* Adds {"error": ...}. A message that starts with "NAME:" has that as its "param". `code` may be NULL. */
void moe_openai_error(moe_bytes *out, int http_status, const char *code, const char *message);

#endif
