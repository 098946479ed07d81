/* The program plugin-probe. */
#include "tools/plugin-probe/probe.h"

int main(int count, char **arguments) {
    return spk_probe_main(count, arguments);
}
