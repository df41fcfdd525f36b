# make && sudo make install [PREFIX=/usr/local] [DESTDIR=...]
PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
BUILT ?= $(or $(CARGO_TARGET_DIR),../../target)/release
HEADER ?= include/arenaphy.h
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

.PHONY: all header install

all:
	cargo build --release --no-default-features --features cuda,nn

header:
	cbindgen --quiet --config cbindgen.toml --output $(HEADER) src/lib.rs

install:
	install -d "$(DESTDIR)$(LIBDIR)/pkgconfig" "$(DESTDIR)$(PREFIX)/include"
	install -m 644 include/arenaphy.h "$(DESTDIR)$(PREFIX)/include"
	install -m 644 "$(BUILT)/libarenaphy_c.a" "$(DESTDIR)$(LIBDIR)/libarenaphy.a"
	install -m 755 "$(BUILT)/libarenaphy_c.so" "$(DESTDIR)$(LIBDIR)/libarenaphy.so.0"
	ln -sf libarenaphy.so.0 "$(DESTDIR)$(LIBDIR)/libarenaphy.so"
	sed 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@VERSION@|$(VERSION)|' arenaphy.pc.in \
		> "$(DESTDIR)$(LIBDIR)/pkgconfig/arenaphy.pc"
