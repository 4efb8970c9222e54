/* OpenAI's two endpoints for completions, and the fields that each takes. */
#ifndef MOE_SERVER_OPENAI_FIELDS_H
#define MOE_SERVER_OPENAI_FIELDS_H

#include "coordinator/server/wire/wire.h"

typedef enum { MOE_API_CHAT, MOE_API_TEXT } moe_endpoint;

/* Refuses fields that are unknown, or that ask for something which is not supported. */
moe_status moe_check_fields(moe_endpoint endpoint, const json_t *body, moe_error *err);

#endif
