/* Finds the manifest in an ELF file. Only program headers are read, as the dynamic linker reads
 * them, so a stripped file serves. Nothing is mapped, and no offset in the file is trusted. */
#include "loader/admission/manifest.h"
#include "loader/base/array.h"
#include "loader/base/text.h"
#include "support/fail.h"

#include <sparkplug/manifest.h>

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SEGMENT_LIMIT 64
#define ENTRY_LIMIT 1024 /* notes in a segment, and entries of the dynamic section */

typedef struct elf_file {
    int descriptor;
    uint64_t size;
    size_t segment_count;
    Elf64_Phdr segments[SEGMENT_LIMIT];
    size_t manifest_count;
} elf_file;

static bool read_at(const elf_file *file, uint64_t offset, void *data, size_t length) {
    return offset <= file->size &&
           pread(file->descriptor, data, length, (off_t)offset) == (ssize_t)length;
}

static spk_status damaged(spk_error *error, const char *fault) {
    return spk_fail(error, SPK_ERROR_REFUSED, "%s. Reinstall the plugin, or rebuild it.", fault);
}

static void name_machine(unsigned number, spk_manifest *manifest) {
    static const char *const names[] = {
        [EM_X86_64] = "x86_64", [EM_AARCH64] = "aarch64", [EM_PPC64] = "ppc64",
        [EM_RISCV] = "riscv64", [EM_S390] = "s390x",
    };
    if (number < SPK_COUNT(names) && names[number]) {
        snprintf(manifest->machine, sizeof manifest->machine, "%s", names[number]);
    } else {
        snprintf(manifest->machine, sizeof manifest->machine, "ELF machine %u", number);
    }
}

static spk_status read_headers(elf_file *file, spk_manifest *manifest, spk_error *error) {
    Elf64_Ehdr header;
    if (!read_at(file, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        return damaged(error, "a plugin is an ELF shared library, and this is no ELF file");
    }
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "built for a %s machine, and Sparkplug runs on x86_64 and aarch64. Rebuild "
                        "it for this machine.",
                        header.e_ident[EI_CLASS] != ELFCLASS64 ? "32-bit" : "big-endian");
    }
    if (header.e_type != ET_DYN) {
        return damaged(error, "a plugin is a shared library, and this ELF file is none");
    }
    name_machine(header.e_machine, manifest);
    file->segment_count = header.e_phnum;
    if (header.e_phentsize != sizeof(Elf64_Phdr) || header.e_phnum > SEGMENT_LIMIT ||
        !read_at(file, header.e_phoff, file->segments, header.e_phnum * sizeof(Elf64_Phdr))) {
        return damaged(error, "its program headers are damaged or cut short");
    }
    for (size_t index = 0; index < file->segment_count; index++) {
        const Elf64_Phdr *segment = &file->segments[index];
        /* The dynamic linker would map such a file, and the process die of SIGBUS. */
        if (segment->p_filesz > file->size || segment->p_offset > file->size - segment->p_filesz) {
            return spk_fail(error, SPK_ERROR_REFUSED,
                            "the file is cut short: it has %" PRIu64 " bytes, and its headers name "
                            "more. Copy or install it again.",
                            file->size);
        }
    }
    return SPK_OK;
}

static spk_status take_note(elf_file *file, const Elf64_Nhdr *note, const char *owner,
                            uint64_t content, spk_manifest *manifest, spk_error *error) {
    uint8_t id[sizeof manifest->build_id / 2];
    size_t id_length = SPK_MIN(note->n_descsz, sizeof id);
    if (note->n_type == NT_GNU_BUILD_ID && strcmp(owner, "GNU") == 0 &&
        read_at(file, content, id, id_length)) {
        spk_text_hexadecimal(id, id_length, manifest->build_id);
    }
    if (note->n_type != SPK_NOTE_TYPE || strcmp(owner, SPK_NOTE_OWNER) != 0) {
        return SPK_OK;
    }
    if (file->manifest_count++) {
        return damaged(error, "it has two manifests, and a plugin has one");
    }
    char text[SPK_MANIFEST_LIMIT];
    if (note->n_descsz == 0 || note->n_descsz > sizeof text ||
        !read_at(file, content, text, note->n_descsz) ||
        strnlen(text, note->n_descsz) != note->n_descsz - 1) {
        return damaged(error, "its manifest is damaged: the text is not as long as the note says");
    }
    return spk_manifest_parse(text, manifest, error);
}

static uint64_t round_up(uint64_t size, uint64_t alignment) {
    return (size + alignment - 1) / alignment * alignment;
}

static spk_status read_notes(elf_file *file, const Elf64_Phdr *segment, spk_manifest *manifest,
                             spk_error *error) {
    uint64_t alignment = segment->p_align == 8 ? 8 : 4;
    uint64_t at = 0;
    Elf64_Nhdr note;
    for (int count = 0; count < ENTRY_LIMIT && at + sizeof note <= segment->p_filesz; count++) {
        uint64_t start = segment->p_offset + at;
        char owner[sizeof SPK_NOTE_OWNER + 1] = {0};
        bool whole =
            read_at(file, start, &note, sizeof note) &&
            read_at(file, start + sizeof note, owner, SPK_MIN(note.n_namesz, sizeof owner - 1));
        uint64_t content = whole ? round_up(at + sizeof note + note.n_namesz, alignment) : 0;
        if (!whole || content + note.n_descsz > segment->p_filesz) {
            return damaged(error, "its manifest is damaged: a note runs past its segment");
        }
        SPK_TRY(take_note(file, &note, owner, segment->p_offset + content, manifest, error));
        at = round_up(content + note.n_descsz, alignment);
    }
    return SPK_OK;
}

static uint64_t offset_of_address(const elf_file *file, uint64_t address) {
    for (size_t index = 0; index < file->segment_count; index++) {
        const Elf64_Phdr *segment = &file->segments[index];
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz) {
            return segment->p_offset + address - segment->p_vaddr;
        }
    }
    return file->size;
}

static bool uses_origin(const elf_file *file, const Elf64_Phdr *dynamic) {
    uint64_t strings = 0;
    uint64_t search_path = 0;
    Elf64_Dyn entry;
    for (size_t index = 0; index < ENTRY_LIMIT; index++) {
        if (!read_at(file, dynamic->p_offset + index * sizeof entry, &entry, sizeof entry) ||
            entry.d_tag == DT_NULL) {
            break;
        }
        if (entry.d_tag == DT_STRTAB) {
            strings = entry.d_un.d_ptr;
        } else if (entry.d_tag == DT_RUNPATH || entry.d_tag == DT_RPATH) {
            search_path = entry.d_un.d_val;
        }
    }
    char text[4096] = {0};
    off_t offset = (off_t)offset_of_address(file, strings + search_path);
    return search_path && pread(file->descriptor, text, sizeof text - 1, offset) > 0 &&
           strstr(text, "ORIGIN");
}

static spk_status inspect(int descriptor, spk_manifest *manifest, spk_error *error) {
    struct stat facts;
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        return spk_fail(error, SPK_ERROR_REFUSED, "it is no plain file. Name a plugin's .so file.");
    }
    elf_file file = {.descriptor = descriptor, .size = (uint64_t)facts.st_size};
    SPK_TRY(read_headers(&file, manifest, error));
    for (size_t index = 0; index < file.segment_count; index++) {
        const Elf64_Phdr *segment = &file.segments[index];
        if (segment->p_type == PT_NOTE) {
            SPK_TRY(read_notes(&file, segment, manifest, error));
        } else if (segment->p_type == PT_DYNAMIC) {
            manifest->uses_origin = uses_origin(&file, segment);
        }
    }
    if (file.manifest_count == 0) {
        return spk_fail(error, SPK_ERROR_REFUSED,
                        "a plugin carries a manifest, and this library has none. If it is meant "
                        "to be a plugin, build it with spk_add_plugin() or SPK_MANIFEST.");
    }
    return SPK_OK;
}

spk_status spk_manifest_read(const char *path, spk_manifest *manifest, int *descriptor,
                             spk_error *error) {
    memset(manifest, 0, sizeof *manifest);
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not block */
    if (*descriptor < 0) {
        return spk_fail(error, SPK_ERROR_REFUSED, "cannot open %s: %s. Check the path.", path,
                        strerror(errno));
    }
    spk_status status = inspect(*descriptor, manifest, error);
    if (status != SPK_OK) {
        memset(manifest, 0, sizeof *manifest);
        close(*descriptor);
        *descriptor = -1;
    }
    return status;
}
