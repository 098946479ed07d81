/* A request's fields, as rows of tables: those that are read, those that are harmless, and those
 * that pass only while they ask for nothing. */
#ifndef SPK_SERVE_FIELDS_H
#define SPK_SERVE_FIELDS_H

#include "tools/sparkplug/serve/request.h"

#define refuse(error, ...) spk_fail((error), SPK_ERROR_ARGUMENT, __VA_ARGS__)
#define decline(error, ...) spk_fail((error), SPK_ERROR_UNSUPPORTED, __VA_ARGS__)

typedef struct field field;
/* Its message follows the field's name, as in "must be a list." or "[2].role is missing." */
typedef spk_status field_reader(completion_request *wanted, const field *row, json_t *value,
                                spk_error *error);

/* A table ends with a row that has no name. A later row overrides an earlier one, and may depend on
 * it. */
struct field {
    const char *name;
    field_reader *read; /* NULL if another row's reader, or finish_reading, looks at it */
    size_t place;       /* an offset into the completion_request, or a request's flag */
    double least;
    double most;
};

#define AT(member) offsetof(completion_request, member)
#define WHEN_TRUE .most = 1
#define WHEN_FALSE .most = 0

/* Each of the names passes only with this value, in JSON, which leaves the answer as it is. */
typedef struct unsupported_field {
    const char *names;
    const char *idle;
} unsupported_field;

extern const field sampling_fields[]; /* of every API that generates */
extern const field constraint_fields[];
extern const field template_fields[]; /* of every chat */

/* Reads all of the body's fields by its API's tables. */
spk_status fields_read(completion_request *wanted, fault *problem);
/* Puts a field's name before the message, unless the status is SPK_OK. */
spk_status fields_blame(spk_status status, const char *name, fault *problem);

/* Readers (readers.c). */

field_reader read_float, read_count, read_length, read_switch, read_flag, read_text, read_stops;
field_reader read_into_conversation; /* as it is, under its own name */
field_reader read_thinking;          /* Anthropic's object */
field_reader read_reasoning;         /* OpenAI's and OpenRouter's object */

bool json_is_word(const json_t *value, const char *words);
/* Whether an object's "type" is one of the words. */
bool json_has_type(const json_t *object, const char *words);
/* An object's member, or NULL if that is null. */
json_t *json_given(const json_t *object, const char *key);
/* Sets a member of the conversation, and takes over the value. */
spk_status conversation_put(completion_request *wanted, const char *key, json_t *value,
                            spk_error *error);
/* A finish_reading: unless the request says otherwise, a last message that is the assistant's is
 * continued. */
spk_status conversation_continue_last(completion_request *wanted, spk_error *error);

#endif
