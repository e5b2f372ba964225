/* The resumer runs from any plain mapping of its file. So its code and constants are in one segment, at the same
   offsets as in the file, and it has nothing else but what the dynamic linker needs. */
PHDRS {
  code PT_LOAD FILEHDR PHDRS FLAGS(5);
  data PT_LOAD FLAGS(6);
  dynamic PT_DYNAMIC;
  stack PT_GNU_STACK FLAGS(6);
}

SECTIONS {
  . = SIZEOF_HEADERS;
  .gnu.hash : { *(.gnu.hash) } :code
  .dynsym : { *(.dynsym) }
  .dynstr : { *(.dynstr) }
  .rela.dyn : { *(.rela.*) }
  .rodata : { *(.rodata .rodata.*) }
  .text : { *(.text .text.*) }
  . += CONSTANT(MAXPAGESIZE);
  .dynamic : { *(.dynamic) } :data :dynamic
  .got : { *(.got .got.plt) } :data
  .data : { *(.data .data.* .bss .bss.*) }
  /DISCARD/ : { *(.note.* .eh_frame .comment) }
}

ASSERT(SIZEOF(.rela.dyn) == 0 && SIZEOF(.data) == 0, "the resumer may have no relocations and no variables")
