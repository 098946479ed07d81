/* Takes out of a message what would tell of its user: first what is known to, and then whatever
 * looks like a path or an address. */
#include "tools/sparkplug/report/report.h"

#include "loader/base/slice.h"
#include "loader/base/words.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#define HIDDEN "[hidden]"
#define GAPS " \t\n\"'`(),;"

static bool joins(const char *text, const char *at) {
    return at > text && isalnum((unsigned char)at[-1]) && isalnum((unsigned char)at[0]);
}

/* Wherever it is not just a part of a longer word. */
static void hide(spk_bytes *message, const char *secret, size_t length) {
    const char *text = spk_bytes_text(message);
    spk_bytes kept = {0};
    for (const char *at = text; *at;) {
        bool found = length > 1 && strncasecmp(at, secret, length) == 0 && !joins(text, at) &&
                     !joins(text, at + length);
        spk_bytes_append(&kept, found ? HIDDEN : at, found ? strlen(HIDDEN) : 1);
        at += found ? length : 1;
    }
    kept.failed |= message->failed;
    spk_bytes_free(message);
    *message = kept;
}

static void hide_all(spk_bytes *message, const char *secret) {
    hide(message, secret, secret ? strlen(secret) : 0);
}

static void hide_known(const report *state, spk_bytes *message) {
    for (size_t i = 0; i < state->catalog.count; i++) {
        hide_all(message, state->catalog.candidates[i]->path);
    }
    size_t cursor = 0;
    for (const spk_setting *each; (each = spk_settings_next(state->parsed->settings, &cursor));) {
        const char *key = spk_key_of_device(each->key);
        if (strchr(each->value, '/') || (key && spk_words_have("address label device", key))) {
            hide_all(message, each->value);
            hide(message, each->value, strcspn(each->value, ":"));
        }
        if (key && strcmp(key, "address") == 0) {
            spk_word section = spk_device_of_key(each->key);
            hide_all(message, section.text);
        }
        hide_all(message, each->origin);
    }
    const struct passwd *user = getpwuid(getuid());
    hide_all(message, getenv("HOME"));
    hide_all(message, user ? user->pw_name : NULL);
    hide_all(message, state->host.name);
    hide(message, state->host.name, strcspn(state->host.name, "."));
}

static bool has_address(spk_slice word) {
    for (const char *at = word.start; at < word.end; at++) {
        char text[INET6_ADDRSTRLEN];
        struct in6_addr address;
        for (int length = 3; length <= word.end - at && length < (int)sizeof text; length++) {
            snprintf(text, sizeof text, "%.*s", length, at);
            if (inet_pton(AF_INET, text, &address) == 1 ||
                inet_pton(AF_INET6, text, &address) == 1) {
                return true;
            }
        }
    }
    return false;
}

void report_quote(const report *state, const char *label, const char *lead, const char *message) {
    spk_bytes text = {0};
    spk_bytes_append_text(&text, message);
    hide_known(state, &text);
    printf(REPORT_ROW "%s", label, lead);
    for (const char *at = text.failed ? HIDDEN : spk_bytes_text(&text); *at;) {
        spk_slice word = {at, at + strcspn(at, GAPS)};
        int length = (int)spk_slice_length(word);
        if (memchr(at, '/', (size_t)length) || memchr(at, '@', (size_t)length) ||
            has_address(word)) {
            fputs(HIDDEN, stdout);
        } else {
            printf("%.*s", length, at);
        }
        if (*word.end) {
            putchar(*word.end == '\n' || *word.end == '`' ? ' ' : *word.end);
        }
        at = word.end + (*word.end != '\0');
    }
    putchar('\n');
    fflush(stdout);
    spk_bytes_free(&text);
}
