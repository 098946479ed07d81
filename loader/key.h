/* Makes the key that a worker and its clients share. */
#ifndef SPK_LOADER_KEY_H
#define SPK_LOADER_KEY_H

#include <sparkplug/error.h>

/* Writes a new one, as a key file holds it. */
spk_status spk_key_write(int descriptor, spk_error *error);

#endif
