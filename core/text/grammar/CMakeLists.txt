target_sources(spk_core PRIVATE
  characters.c derive.c distinct.c gbnf.c json_schema.c lark.c named_rules.c numbers.c
  recognizer.c regex.c schema_arrays.c schema_cases.c schema_keywords.c schema_negation.c
  schema_objects.c schema_references.c schema_scalars.c string_formats.c terms.c token_trie.c)
