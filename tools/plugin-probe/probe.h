/* plugin-probe: the host, and a verdict on every plugin. */
#ifndef SPK_PROBE_H
#define SPK_PROBE_H

/* As `main`: arguments[0] is the tool's name, and the result is the exit status. It forks, so the
 * caller has started no thread and no GPU driver. */
int spk_probe_main(int count, char **arguments);

#endif
