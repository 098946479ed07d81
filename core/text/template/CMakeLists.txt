target_sources(spk_core PRIVATE
  access.c builtin.c evaluate.c execute.c format.c functions.c lexer.c loop.c number.c operators.c
  parse_expression.c parse_statement.c parser.c predicates.c print.c run.c sequence_filters.c
  string_methods.c template.c text.c value.c value_filters.c)
target_link_libraries(spk_core PUBLIC m)
