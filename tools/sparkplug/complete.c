/* Completes a command line for the shells, from the tables of commands, flags and settings. */
#include "tools/sparkplug/complete.h"

#include "loader/base/words.h"
#include "loader/catalog.h"
#include "tools/plugin-probe/options.h"
#include "tools/sparkplug/commands.h"
#include "tools/sparkplug/flags.h"

#include <ctype.h>
#include <string.h>

typedef struct completion {
    const char *word;
    const char *rest; /* of the word, after a "--flag=" or a "key=" */
    bool has_match;
    bool takes_path;
} completion;

static void offer(completion *self, const char *candidate, const char *help) {
    if (strncmp(candidate, self->rest, strlen(self->rest)) == 0) {
        printf("%.*s%s%s%s\n", (int)(self->rest - self->word), self->word, candidate,
               help ? "\t" : "", help ? help : "");
        self->has_match = true;
    }
}

static void offer_each(completion *self, const char *candidates, const char *help) {
    for (spk_word each; spk_words_next(&candidates, &each);) {
        offer(self, each.text, help);
    }
}

/* Only manifests are read. A fault in the user's settings is left for the command to report. */
static void offer_plugins(completion *self) {
    spk_error error;
    spk_settings *settings = NULL;
    spk_catalog catalog = {0};
    if (spk_settings_create(&settings, &error) == SPK_OK) {
        spk_settings_read(settings, NULL, &error);
        spk_catalog_search(&catalog, settings, &error);
    }
    for (size_t i = 0; i < catalog.count; i++) {
        if (catalog.candidates[i]->descriptor >= 0 && !catalog.candidates[i]->hidden_by) {
            offer(self, catalog.candidates[i]->name, NULL);
        }
    }
    spk_catalog_free(&catalog);
    spk_settings_destroy(settings);
    self->takes_path = true;
}

static void offer_values(completion *self, const spk_key *key) {
    if (key->kind == SPK_KEY_CHOICE || key->kind == SPK_KEY_SWITCH) {
        offer_each(self, key->kind == SPK_KEY_CHOICE ? key->choices : "on off", NULL);
    } else if (key->kind == SPK_KEY_PLUGIN) {
        offer_plugins(self);
    } else {
        self->takes_path =
            key->kind == SPK_KEY_PATH || key->kind == SPK_KEY_MODEL || key->kind == SPK_KEY_FOLDERS;
    }
}

/* Moves past the next '=', and gives what was before it. */
static bool take_name(completion *self, spk_word *name) {
    const char *equals = strchr(self->rest, '=');
    if (equals) {
        snprintf(name->text, sizeof name->text, "%.*s", (int)(equals - self->rest), self->rest);
        self->rest = equals + 1;
    }
    return equals != NULL;
}

static void offer_settings(completion *self) {
    spk_word name;
    const spk_key *key = NULL;
    if (take_name(self, &name)) {
        key = spk_key_named(name.text);
        if (key) {
            offer_values(self, key);
        }
        return;
    }
    /* A device's keys are offered once its name has been typed. */
    const char *typed = spk_key_of_device(self->rest);
    for (size_t i = 0; (key = spk_key_at(i)); i++) {
        const char *own = spk_key_of_device(key->name);
        if (!own == !typed) {
            snprintf(name.text, sizeof name.text, "%.*s%s=", typed ? (int)(typed - self->rest) : 0,
                     self->rest, own ? own : key->name);
            offer(self, name.text, key->help);
        }
    }
}

/* Goes by the argument's name in the help, as in "gb10|FILE", where capitals are placeholders. */
static void offer_argument(completion *self, const char *argument) {
    if (strcmp(argument, "SECTION.KEY=VALUE") == 0) {
        offer_settings(self);
        return;
    }
    spk_word choices;
    snprintf(choices.text, sizeof choices.text, "%s", argument);
    char *cursor = choices.text;
    for (const char *each; (each = strsep(&cursor, "|"));) {
        self->takes_path |= strcmp(each, "FILE") == 0;
        if (islower((unsigned char)each[0])) {
            offer(self, each, NULL);
        }
    }
}

/* The name of the value that must follow this flag, or NULL. `key` is the setting that takes it. */
static const char *argument_of(const command *chosen, const char *name, const spk_key **key) {
    *key = NULL;
    if (chosen->function) {
        const flag *row = flag_find(chosen->bit, name);
        if (row && row->key && !row->prefix) {
            *key = spk_key_named(row->key);
        }
        return row && row->argument && row->argument[0] != '[' ? row->argument : NULL;
    }
    for (size_t i = 0; spk_probe_flag_at(i); i++) {
        if (spk_words_have(spk_probe_flag_at(i)->names, name)) {
            return spk_probe_flag_at(i)->argument;
        }
    }
    return NULL;
}

static void offer_value_of(completion *self, const command *chosen, const char *name) {
    const spk_key *key = NULL;
    const char *argument = argument_of(chosen, name, &key);
    if (key) {
        offer_values(self, key);
    } else if (argument) {
        offer_argument(self, argument);
    }
}

static void offer_flags(completion *self, const command *chosen) {
    if (chosen->function) {
        const flag *row = NULL;
        for (size_t i = 0; (row = flag_at(i)); i++) {
            if ((row->commands & chosen->bit) && row->which != OPTION_IGNORED) {
                offer_each(self, row->names, flag_help(row));
            }
        }
    } else if (self->word[0] == '-') {
        for (size_t i = 0; spk_probe_flag_at(i); i++) {
            offer_each(self, spk_probe_flag_at(i)->names, spk_probe_flag_at(i)->help);
        }
    } else {
        offer_plugins(self);
    }
}

/* `earlier` are the words between the command and the one being typed. */
static void complete_command(completion *self, const command *chosen, char **earlier,
                             size_t count) {
    /* From the start, as a value may look like a flag. */
    const char *waiting = NULL;
    for (size_t i = 0; i < count; i++) {
        const spk_key *key = NULL;
        waiting = !waiting && argument_of(chosen, earlier[i], &key) ? earlier[i] : NULL;
    }
    spk_word name;
    if (waiting) {
        offer_value_of(self, chosen, waiting);
    } else if (strncmp(self->word, "--", 2) == 0 && take_name(self, &name)) {
        offer_value_of(self, chosen, name.text);
    } else {
        offer_flags(self, chosen);
    }
}

void complete_line(char **words, size_t count) {
    completion self = {.word = words[count - 1], .rest = words[count - 1]};
    const command *known = NULL;
    for (size_t i = 0; (known = command_at(i)); i++) {
        if (count == 1 || (count == 2 && strcmp(words[0], "help") == 0)) {
            offer(&self, known->name, known->summary);
        } else if (strcmp(words[0], known->name) == 0) {
            complete_command(&self, known, words + 1, count - 2);
        }
    }
    if (count == 1 && self.word[0] == '-') {
        offer_each(&self, "--help --version", NULL);
    }
    if (self.takes_path && !self.has_match) {
        printf(":files\t%.*s\n", (int)(self.rest - self.word), self.word);
    }
}
