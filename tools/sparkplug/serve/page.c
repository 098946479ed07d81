/* Serves the files of page/. */
#include "tools/sparkplug/serve/page.h"

#include "loader/base/array.h"
#include "loader/base/text.h"

static const struct {
    const char *name;
    const unsigned char *bytes; /* terminated */
} files[] = {
#include "page_files.inc"
};

const char *get_page(const inquiry *asked, spk_bytes *out, fault *problem) {
    const char *name = *asked->name ? asked->name : "index.html";
    bool is_on = spk_settings_switch(asked->all->settings, "server.page");
    for (size_t i = 0; is_on && i < SPK_COUNT(files); i++) {
        if (strcmp(files[i].name, name) == 0) {
            spk_bytes_append_text(out, (const char *)files[i].bytes);
            return spk_text_ends_with(name, ".js")    ? "text/javascript; charset=utf-8"
                   : spk_text_ends_with(name, ".css") ? "text/css; charset=utf-8"
                                                      : "text/html; charset=utf-8";
        }
    }
    fault_set(problem, FAULT_PATH, "%s. There are " ROUTE_NAMES ".",
              is_on ? "the page has no such file" : "the page is turned off");
    return NULL;
}
