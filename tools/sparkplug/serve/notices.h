/* Tells the log what requests had that was passed over, once for each name. Any thread may. */
#ifndef SPK_SERVE_NOTICES_H
#define SPK_SERVE_NOTICES_H

/* `meant` is the field of which it may be a misspelling, or NULL. */
void notice_unknown_field(const char *name, const char *meant);
void notice_hosted_tool(const char *type);

#endif
