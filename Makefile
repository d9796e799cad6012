# make deps | all | demo | test | bench | lint | install | wheel | gpu-check. Everything is built into $(BUILD).
BUILD ?= build
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
BINDIR ?= $(PREFIX)/bin
CFLAGS ?= -O2 -g
NM ?= nm
BENCH_DIR ?= $(BUILD)

VERSION := $(shell sed -n 's/.*define RD_VERSION "\(.*\)"/\1/p' include/ringdump/ringdump.h)
SONAME := libringdump.so.0
# `make deps demo` reads this before there is a compiler.
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2> /dev/null || uname -m)))

# Callbacks often ignore a parameter, and structs are filled from their first few members on purpose.
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wno-unused-parameter \
	-Wno-missing-field-initializers $(if $(WERROR),-Werror)
LANGUAGE := -std=c23 -D_GNU_SOURCE -Iinclude -Iring -Iengine -Ibench -isystem $(BUILD)/generated -fopenmp-simd
# Without this, GCC may leave a struct's padding and the rest of a union unset. Clang clears them anyway.
CLEAR_PADDING := $(if $(findstring clang,$(CC)),,-fzero-init-padding-bits=all)
COMPILE = $(CC) $(LANGUAGE) $(CLEAR_PADDING) $(WARNINGS) -pthread -fPIC -fvisibility=hidden $(CPPFLAGS) $(CFLAGS) $(SANITIZE)
LIBS := -luring -ljansson -lprotobuf-c -lz -lm -ldl -pthread
# Programs get jemalloc. The library never does: no packaged build of it survives dlopen.
ALLOCATOR := $(if $(SANITIZE),,-Wl,--push-state,--no-as-needed -ljemalloc -Wl,--pop-state)
# V=1 shows each command whole.
BRIEF = $(if $(V)$(findstring s,$(firstword -$(MAKEFLAGS))),,@echo "  $@" && )
LINK = $(BRIEF)$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -o $@ $^ $(ALLOCATOR) $(LIBS)

KERNELS_x86_64 := avx512_bf16 avx512 avx2
KERNELS_aarch64 := neon
FLAGS_avx512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512
FLAGS_avx512_bf16 := $(FLAGS_avx512) -mavx512bf16 -mavx512vbmi -mavx512bitalg -mgfni
FLAGS_avx2 := -mavx2 -mfma -mf16c
ENGINE := $(filter-out $(patsubst %,engine/stats/%.c,$(KERNELS_x86_64) $(KERNELS_aarch64)),$(wildcard engine/*/*.c engine/*/*/*.c)) \
	$(patsubst %,engine/stats/%.c,$(KERNELS_$(ARCH)))
DEVICE_KERNELS := $(patsubst %,engine/kernels/%.cl,common reading checksum statistics histogram entries)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

.PHONY: all library adapters deps demo bench install wheel clean ptx
ADAPTERS := $(BUILD)/ggml-preload.so $(BUILD)/ggml-adapter.so
all: library adapters $(BUILD)/ringdump $(BUILD)/ringdump-bench
library: $(BUILD)/libringdump.a $(BUILD)/libringdump.so
adapters: $(ADAPTERS) $(BUILD)/libringdump-ggml.a

$(BUILD)/compiler-checked:
	@printf '#if __GNUC__ < 16 && __clang_major__ < 22\n#error\n#endif\n' | $(CC) -E - > /dev/null 2>&1 || { \
		echo "ringdump needs GCC 16 or later, which $(firstword $(CC)) is not. Set CC, or see docs/install.md." >&2; false; }
	@mkdir -p $(@D) && touch $@
$(BUILD)/obj/%.o: %.c | $(BUILD)/compiler-checked
	@mkdir -p $(@D)
	$(BRIEF)$(COMPILE) $(TUNING) -MMD -MP -c $< -o $@
$(BUILD)/obj/engine/stats/%.o: TUNING = -O3 -ffp-contract=fast $(FLAGS_$(basename $(notdir $@)))

# Debian's protobuf-c comes with protoc-c alone, and conda-forge's with protoc alone.
PROTOC ?= $(if $(shell command -v protoc),protoc,protoc-c)
PROTO := $(BUILD)/generated/ascend.pb-c
$(PROTO).c: engine/exchange/ascend.proto
	@mkdir -p $(@D)
	$(PROTOC) -Iengine/exchange --c_out=$(@D) $<
$(PROTO).o: $(PROTO).c | $(BUILD)/compiler-checked
	$(COMPILE) -w -c $< -o $@
$(call objects,$(wildcard engine/exchange/*.c tests/fuzz/*.c)): $(PROTO).c

$(BUILD)/libringdump.a: $(call objects,$(ENGINE)) $(PROTO).o
	$(BRIEF)rm -f $@ && $(AR) rcs $@ $^
$(BUILD)/libringdump.so: $(call objects,$(ENGINE)) $(PROTO).o engine/ringdump.map
	$(BRIEF)$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),--version-script=engine/ringdump.map,-z,nodelete \
		-o $(BUILD)/$(SONAME) $(filter %.o,$^) $(LIBS)
	ln -sf $(SONAME) $@
$(BUILD)/ringdump: $(call objects,$(wildcard cli/*.c)) $(BUILD)/libringdump.a
	$(LINK)
$(BUILD)/ringdump-bench: $(call objects,$(wildcard bench/*.c)) $(BUILD)/libringdump.a
	$(LINK)

# `ringdump run` preloads the first of these, which needs only libc. That loads the second once ggml computes a graph.
GGML_ADAPTER := $(call objects,adapters/task.c adapters/ggml/library.c adapters/ggml/pass.c adapters/ggml/rows.c)
$(BUILD)/obj/adapters/ggml/pass.o: TUNING = -fexceptions
$(BUILD)/ggml-preload.so: $(call objects,adapters/ggml/preload.c adapters/ggml/lookup.c adapters/ggml/warmup.c)
	$(BRIEF)$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,defs -o $@ $^ -ldl -pthread
$(BUILD)/ggml-adapter.so: $(GGML_ADAPTER) $(BUILD)/libringdump.a
	$(BRIEF)$(CC) $(CFLAGS) $(SANITIZE) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL,-z,nodelete,-z,defs -o $@ $^ $(LIBS)
$(BUILD)/libringdump-ggml.a: $(GGML_ADAPTER) $(call objects,adapters/ggml/linked.c)
	$(BRIEF)rm -f $@ && $(AR) rcs $@ $^

# The Python extension, for setup.py. It has the engine and the command inside, and exports neither.
PYTHON_INCLUDE ?= $(shell python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
$(BUILD)/obj/python/%.o: TUNING = -Icli -isystem "$(PYTHON_INCLUDE)"
# An extension leaves Python's symbols undefined, so the linker would let any other pass too. A trial link, in which
# Python's symbols have stand-ins, refuses the others.
PYTHON_STAND_INS = $$($(NM) -u $(filter %.o,$^) | sed -nE 's/.* U (_?Py.*)/-Wl,--defsym,\1=PyInit__core/p' | sort -u)
$(BUILD)/_core.abi3.so: $(call objects,$(wildcard python/src/*.c) $(filter-out cli/main.c,$(wildcard cli/*.c))) \
		$(BUILD)/libringdump.a
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-z,defs $(PYTHON_STAND_INS) -o $@.trial $^ $(LIBS)
	rm $@.trial
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,--exclude-libs,ALL,-z,nodelete -o $@ $^ $(LIBS)

# One wheel in dist/, for glibc 2.28 or later and Python 3.10 or later. It needs micromamba.
wheel:
	scripts/build-wheel $(BUILD)/wheel dist

# The PTX is kept in the repository, so that building needs no clang. `make lint` checks that it is current.
# With 64 registers, four groups fit a multiprocessor, and so a whole launch runs at once on a large GPU.
# Clang 22 makes each kernel call a function that holds its body, which puts up to 3.5 KiB of arguments on the stack.
ptx:
	{ echo "// Made by \`make ptx\`. Source: $$(cat $(DEVICE_KERNELS) | sha256sum | cut -c1-16)"; \
	  cat $(DEVICE_KERNELS) | clang-14 -x cl -cl-std=CL1.2 -cl-no-stdinc --target=nvptx64-nvidia-cuda -march=sm_70 -O3 \
		-fno-verbose-asm -S -o - - | sed 's/^)$$/) .maxnreg 64/'; } > $(BUILD)/kernels.ptx
	mv $(BUILD)/kernels.ptx engine/kernels/kernels.ptx

deps:
	scripts/install-deps

demo: all
	$(BUILD)/ringdump-bench demo --dir $(BUILD)

bench: all
	$(BUILD)/ringdump-bench all --dir $(BENCH_DIR)

# The command finds the adapters from its own place, so an installed tree can be moved.
ADAPTERDIR = $(BINDIR)/../libexec/ringdump
CMAKEDIR = $(LIBDIR)/cmake/ringdump
FILL_IN = sed -e 's|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|; s|@VERSION@|$(VERSION)|; s|@SONAME@|$(SONAME)|' \
	-e "s|@LIBDIR_TO_INCLUDEDIR@|$$(realpath -m --relative-to="$(DESTDIR)$(LIBDIR)" "$(DESTDIR)$(INCLUDEDIR)")|"
install: library adapters $(BUILD)/ringdump
	install -d "$(DESTDIR)$(BINDIR)" "$(DESTDIR)$(LIBDIR)/pkgconfig" "$(DESTDIR)$(INCLUDEDIR)/ringdump"
	install -m 755 $(BUILD)/ringdump "$(DESTDIR)$(BINDIR)"
	install -d "$(DESTDIR)$(ADAPTERDIR)"
	install -m 755 $(ADAPTERS) "$(DESTDIR)$(ADAPTERDIR)"
	install -m 644 include/ringdump/*.h "$(DESTDIR)$(INCLUDEDIR)/ringdump"
	install -m 644 $(BUILD)/libringdump.a $(BUILD)/libringdump-ggml.a "$(DESTDIR)$(LIBDIR)"
	install -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(LIBDIR)/libringdump.so.$(VERSION)"
	ln -sf libringdump.so.$(VERSION) "$(DESTDIR)$(LIBDIR)/$(SONAME)"
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libringdump.so"
	$(FILL_IN) engine/ringdump.pc.in > "$(DESTDIR)$(LIBDIR)/pkgconfig/ringdump.pc"
	$(FILL_IN) adapters/ggml/ringdump-ggml.pc.in > "$(DESTDIR)$(LIBDIR)/pkgconfig/ringdump-ggml.pc"
	install -d "$(DESTDIR)$(CMAKEDIR)"
	$(FILL_IN) engine/ringdump-config.cmake.in > "$(DESTDIR)$(CMAKEDIR)/ringdump-config.cmake"
	$(FILL_IN) engine/ringdump-config-version.cmake.in > "$(DESTDIR)$(CMAKEDIR)/ringdump-config-version.cmake"
	$(if $(DESTDIR),,-ldconfig 2>/dev/null)

clean:
	rm -rf $(BUILD)

# With -j, `make deps demo` must still install before it compiles.
ifneq ($(filter deps,$(MAKECMDGOALS)),)
.NOTPARALLEL:
endif
-include tests/tests.mk
-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d $(BUILD)/obj/*/*/*/*.d)
