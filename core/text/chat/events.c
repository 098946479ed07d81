/* Each event is a header, and then its text. */
#include "core/text/chat/events.h"

typedef struct header {
    size_t kind;
    size_t length;
} header;

static bool is_text(spk_event_kind kind) {
    return kind == SPK_EVENT_REASONING || kind == SPK_EVENT_CONTENT || kind == SPK_EVENT_ARGUMENTS;
}

void spk_events_add(spk_events *queue, spk_event event, bool joins) {
    spk_bytes *bytes = &queue->bytes;
    size_t length = spk_slice_length(event.text);
    if (bytes->failed || (is_text(event.kind) && length == 0)) {
        return;
    }
    header last = {0};
    if (bytes->length > 0) {
        memcpy(&last, bytes->data + queue->last, sizeof last);
    }
    if (bytes->length > 0 && joins && is_text(event.kind) && last.kind == event.kind) {
        last.length += length;
        memcpy(bytes->data + queue->last, &last, sizeof last);
    } else {
        queue->last = bytes->length;
        spk_bytes_append(bytes, &(header){event.kind, length}, sizeof(header));
    }
    spk_bytes_append(bytes, event.text.start, length);
}

bool spk_events_next(spk_slice *queue, spk_event *event) {
    header first;
    if (spk_slice_length(*queue) < sizeof first) {
        return false;
    }
    memcpy(&first, queue->start, sizeof first);
    const char *text = queue->start + sizeof first;
    if (first.length > (size_t)(queue->end - text)) {
        return false; /* memory ran out as it was added */
    }
    *event = (spk_event){(spk_event_kind)first.kind, {text, text + first.length}};
    queue->start = event->text.end;
    return true;
}
