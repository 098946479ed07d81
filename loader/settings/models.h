/* [model.NAME] sections: several models in one file, and the settings that each of them gets. */
#ifndef SPK_LOADER_SETTINGS_MODELS_H
#define SPK_LOADER_SETTINGS_MODELS_H

#include "loader/base/words.h"
#include "loader/settings.h"

#define SPK_MAX_MODELS 16
#define SPK_MODEL_NAME_LIMIT 40

/* Parts a key such as "model.chat.context" or "model.chat.sampling.top_k" into the model's name and
 * the plain key that it stands for, which may be unknown. False for any other key. */
bool spk_key_of_model(const char *key, spk_word *name, spk_word *plain);
/* Refuses a name, or a known key, that a section cannot have. */
spk_status spk_model_key_check(const char *name, const char *plain, spk_error *error);

typedef struct spk_model_list {
    size_t count;
    struct {
        char name[SPK_MODEL_NAME_LIMIT + 1]; /* "" for the model of [model] itself */
        spk_settings *settings;              /* as if it were the only one */
    } items[SPK_MAX_MODELS];
} spk_model_list;

/* The models that the settings name, in their order; perhaps none. A flag's model.path replaces all
 * that a file names, and may be the name of one of those. Free the zeroed list either way. */
spk_status spk_model_list_read(const spk_settings *settings, spk_model_list *list,
                               spk_error *error);
void spk_model_list_free(spk_model_list *list);

#endif
