/* The chat page, whose files are built into the program, and the figures that it shows. */
#ifndef SPK_SERVE_PAGE_H
#define SPK_SERVE_PAGE_H

#include "tools/sparkplug/serve/routes.h"

/* Nothing but the server's own files may be loaded or run, and no other page may frame it. */
#define PAGE_POLICY "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"

const char *get_page(const inquiry *asked, spk_bytes *out, fault *problem);
const char *get_status(const inquiry *asked, spk_bytes *out, fault *problem);

#endif
