/* Statuses and the one-line messages that go with them. */
#ifndef MOE_BASE_ERROR_H
#define MOE_BASE_ERROR_H

typedef enum {
    MOE_OK = 0,
    MOE_EUSAGE,  /* the command line is wrong: exit code 2 */
    MOE_EINPUT,  /* a file or a prompt is malformed or unsupported */
    MOE_ELENGTH, /* a prompt does not fit the context */
    MOE_ENOMEM,  /* out of memory */
    MOE_ESYSTEM, /* a system call or a worker failed */
} moe_status;

typedef struct {
    char message[1024];
} moe_error;

/* Formats the message. Control characters become '?', so a name taken from a file cannot break the line. */
void moe_error_set(moe_error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets the message and yields `status`. A macro, so that static analysis sees which status comes back. */
#define moe_fail(err, status, ...) (moe_error_set(err, __VA_ARGS__), (status))

/* Returns from the calling function unless `call` yields MOE_OK. */
#define MOE_TRY(call)                    \
    do {                                 \
        moe_status try_status_ = (call); \
        if (try_status_ != MOE_OK)       \
            return try_status_;          \
    } while (0)

#endif
