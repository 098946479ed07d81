/* Clients choose these names, so their length, their characters and their number are limited. */
#include "tools/sparkplug/serve/notices.h"

#include "tools/sparkplug/console.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define MOST_NAMES 256

typedef struct label {
    char text[80];
} label;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static label seen[MOST_NAMES];
static size_t seen_count;

static label label_of(const char *kind, const char *name) {
    label made;
    snprintf(made.text, sizeof made.text, "%.12s \"%.64s\"", kind, name);
    for (char *byte = made.text; *byte; byte++) {
        *byte = (char)(*byte >= ' ' && *byte <= '~' ? *byte : '?');
    }
    return made;
}

static bool is_news(const label *name) {
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < seen_count && strcmp(seen[index].text, name->text) != 0) {
        index++;
    }
    bool is_new = index == seen_count && index < MOST_NAMES;
    if (is_new) {
        seen[seen_count++] = *name;
    }
    pthread_mutex_unlock(&lock);
    if (is_new && index == MOST_NAMES - 1) {
        spk_report(console_reporter(), SPK_LOG_NOTICE,
                   "Requests have had %d unknown names. No more after this one are logged.",
                   MOST_NAMES);
    }
    return is_new;
}

void notice_unknown_field(const char *name, const char *meant) {
    label named = label_of("field", name);
    if (is_news(&named)) {
        spk_report(console_reporter(), SPK_LOG_NOTICE, "The unknown %s is ignored.%s%s%s",
                   named.text, meant ? " Was " : "", meant ? meant : "", meant ? " meant?" : "");
    }
}

void notice_hosted_tool(const char *type) {
    label named = label_of("type", type);
    if (is_news(&named)) {
        spk_report(console_reporter(), SPK_LOG_NOTICE,
                   "Tools of the %s are not shown to the model, as the server has no such tool.",
                   named.text);
    }
}
