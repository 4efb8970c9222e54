#include "coordinator/cli/hub/environment.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { STALL_TIMEOUT_S = 60 };

#define SPACE " \t\r\n"
#define BOM "\xEF\xBB\xBF"

/* An empty variable counts as unset. */
static const char *value_of(const char *variable)
{
    const char *value = variable ? getenv(variable) : NULL;
    return value && *value ? value : NULL;
}

static const char *first_set(const char *const *variables)
{
    while (*variables && !value_of(*variables))
        variables++;
    return *variables;
}

#define FIRST_SET(...) first_set((const char *[]){__VA_ARGS__, NULL})

static bool is_true(const char *variable)
{
    const char *value = value_of(variable);
    return value &&
           (!strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") || !strcasecmp(value, "true"));
}

const char *moe_hub_offline_variable(void)
{
    const char *variable = FIRST_SET("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    return is_true(variable) ? variable : NULL;
}

static moe_status read_endpoint(moe_hub_environment *e, moe_error *err)
{
    const char *url = value_of("HF_ENDPOINT") ? value_of("HF_ENDPOINT") : "https://huggingface.co";
    size_t length = strlen(url);
    if ((strncasecmp(url, "https://", 8) != 0 && strncasecmp(url, "http://", 7) != 0) || length >= sizeof e->endpoint)
        return moe_fail(err, MOE_EUSAGE, "HF_ENDPOINT: expected a URL that starts with https:// or http://");
    while (url[length - 1] == '/')
        length--;
    memcpy(e->endpoint, url, length);
    return MOE_OK;
}

/* Returns false unless `text` is one word, or none. */
static bool take_token(moe_hub_environment *e, const char *text)
{
    text += strncmp(text, BOM, strlen(BOM)) ? 0 : strlen(BOM);
    text += strspn(text, SPACE);
    size_t length = 0;
    while (isgraph((unsigned char)text[length]))
        length++;
    if (text[length + strspn(text + length, SPACE)] || length >= sizeof e->token)
        return false;
    memcpy(e->token, text, length);
    return true;
}

/* Where `hf auth login` saves the token. */
static bool find_token_file(char path[PATH_MAX])
{
    static const struct {
        const char *variable, *below;
    } places[] = {{"HF_TOKEN_PATH", ""},
                  {"HF_HOME", "/token"},
                  {"XDG_CACHE_HOME", "/huggingface/token"},
                  {"HOME", "/.cache/huggingface/token"}};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *base = value_of(places[i].variable), *home = value_of("HOME");
        if (!base)
            continue;
        bool in_home = home && base[0] == '~' && (base[1] == '/' || !base[1]);
        return snprintf(path, PATH_MAX, "%s%s%s", in_home ? home : "", base + in_home, places[i].below) < PATH_MAX;
    }
    return false;
}

/* A bad file gets only a warning, since most models need no token. */
static void read_token_file(moe_hub_environment *e, const char *path)
{
    char text[MOE_HUB_TOKEN_BYTES + 1] = "";
    FILE *file = fopen(path, "re");
    if (!file && (errno == ENOENT || errno == ENOTDIR))
        return;
    size_t length = file ? fread(text, 1, sizeof text - 1, file) : 0;
    const char *problem = !file || ferror(file)                            ? strerror(errno)
                          : strlen(text) != length || !take_token(e, text) ? "holds something other than a token"
                                                                           : NULL;
    if (problem)
        fprintf(stderr, "moerun: warning: %s: %s; going on without a token\n", path, problem);
    if (file)
        fclose(file);
}

static moe_status read_token(moe_hub_environment *e, moe_error *err)
{
    if (is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
        snprintf(e->remedy, sizeof e->remedy, "check the name, or unset HF_HUB_DISABLE_IMPLICIT_TOKEN");
        return MOE_OK;
    }
    char path[PATH_MAX];
    const char *source = FIRST_SET("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"), *text = value_of(source);
    if (text && !take_token(e, text))
        return moe_fail(err, MOE_EUSAGE, "%s: holds a space or a control character, so it is no token", source);
    if (!*e->token && find_token_file(path))
        read_token_file(e, source = path);
    if (*e->token)
        snprintf(e->remedy, sizeof e->remedy, "check that the token in %s may read it", source);
    else
        snprintf(e->remedy, sizeof e->remedy, "check the name, or set HF_TOKEN, or run 'hf auth login'");
    return MOE_OK;
}

static moe_status read_timeout(moe_hub_environment *e, moe_error *err)
{
    const char *text = value_of("HF_HUB_DOWNLOAD_TIMEOUT");
    char *end = "";
    long seconds = text ? strtol(text, &end, 10) : 0;
    if (end[strspn(end, SPACE)] || seconds < 0 || seconds > INT_MAX)
        return moe_fail(err, MOE_EUSAGE, "HF_HUB_DOWNLOAD_TIMEOUT: expected a whole number of seconds, got '%s'", text);
    e->stall_timeout_s = seconds ? seconds : STALL_TIMEOUT_S;
    return MOE_OK;
}

moe_status moe_hub_read_environment(moe_hub_environment *out, moe_error *err)
{
    const char *ca_variable = FIRST_SET("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE");
    *out = (moe_hub_environment){
        .ca_variable = ca_variable, .ca_file = value_of(ca_variable), .ca_folder = value_of("SSL_CERT_DIR")};
    MOE_TRY(read_endpoint(out, err));
    MOE_TRY(read_timeout(out, err));
    return read_token(out, err);
}
