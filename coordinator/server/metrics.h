/* The server's counters in Prometheus's text format. */
#ifndef MOE_SERVER_METRICS_H
#define MOE_SERVER_METRICS_H

#include "coordinator/generate/scheduler.h"
#include "coordinator/server/http/http.h"

void moe_write_metrics(const moe_scheduler_stats *runtime, const moe_http_stats *http, moe_bytes *out);

#endif
