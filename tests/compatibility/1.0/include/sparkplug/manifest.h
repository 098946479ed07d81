/* The manifest: an ELF note that says what a plugin is and needs, which the host reads from the
 * file before any of its code runs. spk_add_plugin() writes it; other builds use SPK_MANIFEST.
 *
 * The note holds lines of `key=value`, where a list is words with spaces between. A host passes
 * over a key that it does not know, unless that begins with `require.`: then it refuses.
 *
 *   name, version    letters, digits and -_.+
 *   abi              MAJOR.MINOR that it was built against
 *   abi.least        the oldest MAJOR.MINOR that it serves; by default MAJOR.0
 *   profile          a CPU profile of targets.h, which the build must reach
 *   priority         the highest that is admitted is chosen; by default 0
 *   capabilities     cpu, gpu, row-invariant, borrow, partial, remote
 *   toolkit          MAJOR.MINOR of the CUDA toolkit that made its PTX
 *   require.cpu      features of targets.h, all of which the CPU must have
 *   require.gpu      targets such as 121a, 120f, 90 and 90-ptx, one of which must run on the GPU
 *   require.driver   the least CUDA version, MAJOR.MINOR, that the driver must offer
 *   require.pci      ids as vendor:device or vendor:*, one of which must be present
 *   require.node     paths of devices under /dev, all of which must be present
 *
 * The build id is the linker's own note (-Wl,--build-id), a hash of the code and of this text. */
#ifndef SPARKPLUG_MANIFEST_H
#define SPARKPLUG_MANIFEST_H

#include <sparkplug/plugin.h>
#include <sparkplug/targets.h>

#define SPK_NOTE_OWNER "Sparkplug"
#define SPK_NOTE_TYPE 0x53504B31

#define SPK_TEXT_OF(value) SPK_TEXT_OF_TOKEN(value)
#define SPK_TEXT_OF_TOKEN(token) #token

/* `text` if `value` is 1, and otherwise "": only a 1 pastes into the macro that holds a comma. */
#define SPK_IF_ONE(value, text) SPK_IF_COMMA(SPK_COMMA_IF_##value, text)
#define SPK_COMMA_IF_1 ~,
#define SPK_IF_COMMA(comma, text) SPK_SECOND(comma text, "", ~)
#define SPK_SECOND(first, second, ...) second
#define SPK_FEATURE_IF_USED(name, macro, ...) SPK_IF_ONE(macro, " " name)

/* The features that the compiler may use in this file, by its own macros. */
#define SPK_COMPILED_FEATURES                                                                      \
    SPK_X86_FEATURES(SPK_FEATURE_IF_USED) SPK_ARM_FEATURES(SPK_FEATURE_IF_USED)

#define SPK_ABI_TEXT SPK_TEXT_OF(SPK_ABI_MAJOR) "." SPK_TEXT_OF(SPK_ABI_MINOR)

#define SPK_NOTE(literal)                                                                          \
    __attribute__((section(".note.sparkplug"), aligned(4), used)) static const struct {            \
        uint32_t owner_size;                                                                       \
        uint32_t text_size;                                                                        \
        uint32_t type;                                                                             \
        char owner[(sizeof SPK_NOTE_OWNER + 3) / 4 * 4];                                           \
        char text[(sizeof(literal) + 3) / 4 * 4];                                                  \
    } spk_manifest_note = {sizeof SPK_NOTE_OWNER, sizeof(literal), SPK_NOTE_TYPE, SPK_NOTE_OWNER,  \
                           literal}

/* Use it once, in a file that is compiled with the kernels' flags. The arguments are string
 * literals; `lines` holds any further keys, each line with its "\n". */
#define SPK_MANIFEST(name, version, lines)                                                         \
    SPK_NOTE("name=" name "\nversion=" version "\nabi=" SPK_ABI_TEXT                               \
             "\nrequire.cpu=" SPK_COMPILED_FEATURES "\n" lines)

#endif
