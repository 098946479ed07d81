/* Puts the engine's events together into parts, and hands each change to the API's writer. */
#include "loader/base/array.h"
#include "tools/sparkplug/serve/api.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

identifier identifier_make(const char *prefix) {
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, GRND_NONBLOCK) != sizeof bits) {
        bits[0] = bits[1] = spk_clock();
    }
    identifier made;
    snprintf(made.text, sizeof made.text, "%s%016" PRIx64 "%08" PRIx32, prefix, bits[0],
             (uint32_t)bits[1]);
    return made;
}

void reply_tell(reply *said, reply_event event, spk_bytes *out) {
    if (!said->wanted->streamed) {
        return;
    }
    if (!said->begun) {
        said->begun = true;
        said->wanted->protocol->write_event(said, &(reply_event){.kind = REPLY_BEGIN}, out);
    }
    said->wanted->protocol->write_event(said, &event, out);
}

/* NULL if the last has ended. */
static reply_part *open_part(const choice *one) {
    reply_part *last = one->part_count > 0 ? &one->parts[one->part_count - 1] : NULL;
    return last && !last->ended ? last : NULL;
}

static void end_part(reply *said, size_t index, bool is_whole_call, spk_bytes *out) {
    choice *one = &said->choices[index];
    reply_part *part = open_part(one);
    if (part) {
        part->ended = true;
        part->broken = part->kind == PART_CALL && !is_whole_call;
        one->has_whole_call |= is_whole_call;
        reply_tell(said, (reply_event){REPLY_PART_END, index, .part = part}, out);
    }
}

static void begin_part(reply *said, size_t index, part_kind kind, spk_slice name, spk_bytes *out) {
    choice *one = &said->choices[index];
    end_part(said, index, false, out);
    if (!SPK_RESERVE(one->parts, one->part_capacity, one->part_count + 1)) {
        out->failed = true;
        return;
    }
    reply_part *part = &one->parts[one->part_count++];
    size_t first_score = one->part_count > 1 ? part[-1].scores_end : 0;
    *part = (reply_part){.kind = kind, .first_score = first_score, .scores_end = first_score};
    if (kind == PART_CALL) {
        part->call_id = identifier_make(said->wanted->protocol->call_prefix);
        part->call_index = one->call_count++;
        spk_bytes_append(&part->name, name.start, spk_slice_length(name));
        out->failed |= part->name.failed;
    }
    reply_tell(said, (reply_event){REPLY_PART_BEGIN, index, .part = part}, out);
}

static void add_text(reply *said, size_t index, part_kind kind, spk_slice text, spk_bytes *out) {
    reply_part *part = open_part(&said->choices[index]);
    if (!part || part->kind != kind) {
        begin_part(said, index, kind, spk_slice_of(""), out);
    }
    if ((part = open_part(&said->choices[index]))) {
        spk_bytes_append(&part->text, text.start, spk_slice_length(text));
        out->failed |= part->text.failed;
        part->scores_end = said->choices[index].scores.length;
        reply_tell(said, (reply_event){REPLY_PART_TEXT, index, part, .text = text}, out);
    }
}

static void take_event(reply *said, size_t index, spk_event event, spk_bytes *out) {
    spk_bytes *scores = &said->choices[index].scores;
    switch (event.kind) {
    case SPK_EVENT_REASONING:
        add_text(said, index, PART_REASONING, event.text, out);
        break;
    case SPK_EVENT_CONTENT:
        add_text(said, index, PART_CONTENT, event.text, out);
        break;
    case SPK_EVENT_CALL:
        begin_part(said, index, PART_CALL, event.text, out);
        break;
    case SPK_EVENT_ARGUMENTS:
        add_text(said, index, PART_CALL, event.text, out);
        break;
    case SPK_EVENT_CALL_END:
    case SPK_EVENT_CALL_BROKEN:
        end_part(said, index, event.kind == SPK_EVENT_CALL_END, out);
        break;
    case SPK_EVENT_SCORES:
        spk_bytes_append(scores, event.text.start, spk_slice_length(event.text));
        out->failed |= scores->failed;
        break;
    }
}

static choice_ending ending_of(const choice *one, const progress *gained) {
    uint32_t state = gained->info.state;
    if (state == SPK_STREAM_LENGTH || state == SPK_STREAM_CONTEXT) {
        return state == SPK_STREAM_LENGTH ? ENDING_LENGTH : ENDING_CONTEXT;
    }
    return one->has_whole_call ? ENDING_CALLS : gained->stop ? ENDING_STOP : ENDING_TURN;
}

static void advance_choice(reply *said, size_t index, progress *gained, spk_bytes *out) {
    choice *one = &said->choices[index];
    bool ended = gained->info.state != SPK_STREAM_RUNNING;
    if (one->end || (!ended && gained->info.generated == 0)) {
        return;
    }
    if (!one->begun) {
        one->begun = true;
        reply_tell(said, (reply_event){REPLY_CHOICE_BEGIN, .choice = index}, out);
    }
    spk_slice queue = spk_slice_of_bytes(&gained->events.bytes);
    for (spk_event event; !out->failed && spk_events_next(&queue, &event);) {
        take_event(said, index, event, out);
    }
    spk_bytes_truncate(&gained->events.bytes, 0);
    if (ended) {
        one->end = ending_of(one, gained);
        one->stop = gained->stop;
        end_part(said, index, false, out);
        reply_tell(said, (reply_event){REPLY_CHOICE_END, .choice = index}, out);
    }
}

static void add_up(reply *said, const progress *gained, uint64_t submitted_at) {
    uint32_t copies = said->wanted->copies;
    totals sum = {0};
    uint64_t first = SPK_MAX(gained[0].first_token_at, submitted_at);
    uint64_t last = first;
    for (size_t i = 0; i < said->choice_count; i++) {
        const spk_stream_info *info = &gained[i].info;
        sum.prompt += i % copies == 0 ? (json_int_t)said->wanted->prompts[i / copies].count : 0;
        sum.cached += i % copies == 0 ? info->prompt_cached : 0;
        sum.generated += info->generated;
        sum.reasoning += gained[i].reasoning_tokens;
        sum.drafted += info->drafted;
        sum.accepted += info->accepted;
        last = SPK_MAX(last, gained[i].last_token_at);
    }
    sum.reading = (double)(first - submitted_at) * 1e-6;
    sum.writing = (double)(last - first) * 1e-6;
    said->usage = sum;
}

void reply_advance(reply *said, progress *gained, uint64_t submitted_at, bool over,
                   spk_bytes *out) {
    add_up(said, gained, submitted_at);
    for (size_t i = 0; i < said->choice_count; i++) {
        advance_choice(said, i, &gained[i], out);
    }
    if (over && !out->failed && said->wanted->streamed) {
        reply_tell(said, (reply_event){.kind = REPLY_END}, out);
    } else if (over && !out->failed) {
        said->wanted->protocol->write_whole(said, out);
    }
}

void reply_free(reply *said) {
    for (choice *one = said->choices; one < said->choices + said->choice_count; one++) {
        for (size_t i = 0; i < one->part_count; i++) {
            spk_bytes_free(&one->parts[i].text);
            spk_bytes_free(&one->parts[i].name);
        }
        free(one->parts);
        spk_bytes_free(&one->scores);
    }
}
