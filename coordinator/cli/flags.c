#include "coordinator/cli/flags.h"

#include <limits.h>

enum {
    GENERATE = 1 << MOE_CMD_GENERATE,
    BENCH = 1 << MOE_CMD_BENCH,
    LOGITS = 1 << MOE_CMD_LOGITS,
    PERPLEXITY = 1 << MOE_CMD_PERPLEXITY,
    TOKENIZE = 1 << MOE_CMD_TOKENIZE,
    INFO = 1 << MOE_CMD_INFO,
    RUNNING = GENERATE | BENCH | LOGITS | PERPLEXITY,
    ALL = RUNNING | TOKENIZE | INFO,
};

/* Low enough that adding a few token counts cannot overflow an int. */
enum { MAX_TOKENS = 1 << 28 };

static const char *const kv_types[] = {"f16", "q8_0", NULL};

/* clang-format off */
const moe_command_info moe_commands[MOE_CMD_COUNT] = {
    [MOE_CMD_GENERATE] = {"", "text generation", "MODEL [-p TEXT | -f FILE]",
                          "Generate text from a prompt, or from piped input"},
    [MOE_CMD_BENCH] = {"bench", "bench", "MODEL", "Time prefill and decode"},
    [MOE_CMD_LOGITS] = {"logits", "logits", "MODEL --tokens IDS -o OUT", "Write the logits after each token"},
    [MOE_CMD_PERPLEXITY] = {"perplexity", "perplexity", "MODEL -f FILE", "Score a text"},
    [MOE_CMD_TOKENIZE] = {"tokenize", "tokenize", "MODEL (-p TEXT | -f FILE)", "Print a text's token ids, without BOS"},
    [MOE_CMD_INFO] = {"info", "info", "MODEL", "Show the architecture, sizes and tensor types"},
};

#define FIELD(type, field) .kind = MOE_FLAG_##type, .offset = offsetof(moe_options, field)
#define NUMBER(type, field, lowest, highest) FIELD(type, field), .min = (lowest), .max = (highest)

const moe_flag moe_flags[] = {
    {{"-m", "--model"}, "PATH", ALL, FIELD(TEXT, model),
     .help = "the GGUF file, in place of MODEL; of a split model, the first"},
    {{"-p", "--prompt"}, "TEXT", GENERATE | TOKENIZE, FIELD(TEXT, prompt),
     .help = "the text, taken as it is"},
    {{"-f", "--file"}, "FILE", GENERATE | PERPLEXITY | TOKENIZE, FIELD(TEXT, file),
     .help = "read the text from a file; - is standard input"},
    {{"--raw"}, NULL, GENERATE, FIELD(SWITCH, raw),
     .help = "use no chat template"},
    {{"-n", "--n-predict", "--predict"}, "N", GENERATE, NUMBER(INT, n_predict, -1, INT_MAX),
     .help = "most tokens to generate (default -1: until the end)"},
    {{"--temp", "--temperature"}, "X", GENERATE, NUMBER(REAL, sampling.temp, 0, 1000),
     .help = "temperature (default 0.8; 0 is greedy)"},
    {{"--top-k"}, "N", GENERATE, NUMBER(INT, sampling.top_k, 0, INT_MAX),
     .help = "keep the N likeliest tokens (default 40; 0 is off)"},
    {{"--top-p"}, "X", GENERATE, NUMBER(REAL, sampling.top_p, 0, 1),
     .help = "keep the likeliest up to a total of X (default 0.95; 1 is off)"},
    {{"--min-p"}, "X", GENERATE, NUMBER(REAL, sampling.min_p, 0, 1),
     .help = "drop those under X times the best (default 0.05; 0 is off)"},
    {{"--repeat-penalty"}, "X", GENERATE, NUMBER(REAL, sampling.repeat_penalty, 0.001, 1000),
     .help = "penalty on the last 64 tokens (default 1: off)"},
    {{"-s", "--seed"}, "N", GENERATE, NUMBER(INT64, sampling.seed, -1, 0x1p53 - 1),
     .help = "seed for sampling (default -1: a new one)"},
    {{"--ignore-eos"}, NULL, GENERATE, FIELD(SWITCH, sampling.ignore_eos),
     .help = "never pick a token that ends generation"},

    {{"-p", "--n-prompt"}, "N", BENCH, NUMBER(INT, bench_prefill, 0, MAX_TOKENS),
     .help = "tokens to prefill (default 512; 0 skips)"},
    {{"-n", "--n-gen"}, "N", BENCH, NUMBER(INT, bench_decode, 0, MAX_TOKENS),
     .help = "tokens to decode (default 128; 0 skips)"},
    {{"-d", "--n-depth"}, "N", BENCH, NUMBER(INT, bench_depth, 0, MAX_TOKENS),
     .help = "tokens of context before each part (default 0)"},
    {{"-r", "--repetitions"}, "N", BENCH, NUMBER(INT, bench_repeats, 1, 100000),
     .help = "runs to take the median of (default 5)"},
    {{"--no-limits"}, NULL, BENCH, FIELD(SWITCH, no_limits),
     .help = "do not measure the machine's bandwidth and int8 peak"},

    {{"--tokens"}, "IDS", LOGITS, FIELD(TEXT, tokens),
     .help = "file of token ids, between white space or in a JSON array"},
    {{"-o", "--output"}, "OUT", LOGITS, FIELD(TEXT, output),
     .help = "file to write: little-endian f32, one row for each token"},

    {{"--chunks"}, "N", PERPLEXITY, NUMBER(INT, chunks, 1, INT_MAX),
     .help = "score only the first N chunks (default: all)"},

    {{"--special"}, NULL, GENERATE | TOKENIZE, FIELD(SWITCH, special),
     .help = "recognise control tokens in the text"},

    {{"--workers"}, "N", RUNNING, NUMBER(INT, workers, 1, 64),
     .help = "worker processes (default: one for each NUMA node)"},
    {{"-t", "--threads"}, "N", RUNNING, NUMBER(INT, threads, 1, 1024),
     .help = "cores to use in all (default: the usable physical cores)"},
    {{"-b", "--batch-size"}, "N", RUNNING, NUMBER(INT, batch, 1, MAX_TOKENS),
     .help = "most tokens in one forward pass (default 512; 1 is sequential)"},
    {{"-c", "--ctx-size"}, "N", RUNNING & ~PERPLEXITY, NUMBER(INT, context, 0, MAX_TOKENS),
     .help = "context length (default 0: the model's)"},
    {{"-c", "--ctx-size"}, "N", PERPLEXITY, NUMBER(INT, context, 1, MAX_TOKENS),
     .help = "tokens in a chunk (default 512)"},
    {{"--isa"}, "NAME", RUNNING, FIELD(TEXT, isa),
     .help = "instruction set, such as scalar or avx2 (default: the best)"},
    {{"--kv-type"}, "TYPE", RUNNING, FIELD(CHOICE, kv_type), .choices = kv_types,
     .help = "type of the KV cache: f16 (default) or q8_0"},
    {{"--profile"}, NULL, RUNNING, FIELD(SWITCH, profile),
     .help = "report the time of each subphase"},
    {{"--json"}, NULL, RUNNING | INFO, FIELD(SWITCH, json),
     .help = "print one JSON object"},
    {{"-h", "--help"}, NULL, ALL, FIELD(SWITCH, help),
     .help = "show this help"},
    {{"--version"}, NULL, ALL, FIELD(SWITCH, version),
     .help = "show the version"},
    {.commands = 0},
};
/* clang-format on */
