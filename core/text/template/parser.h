/* What the parsers of expressions and of statements share. */
#ifndef SPK_TEMPLATE_PARSER_H
#define SPK_TEMPLATE_PARSER_H

#include "core/text/template/syntax.h"

typedef struct jinja_parser {
    jinja_run *run;
    const jinja_token *token;
    int nesting;
    bool in_loop;
    jinja_node spare; /* stands for every node after a failure, so that none is NULL */
} jinja_parser;

/* parser.c. After a failure no token matches, which ends every loop. */
jinja_node *jinja_node_make(jinja_parser *parser, jinja_node_kind kind, jinja_node *first,
                            jinja_node *second);
/* Puts a node at the end of a list, and gives the new end. */
jinja_node **jinja_link(jinja_node **tail, jinja_node *node);
void jinja_advance(jinja_parser *parser);
/* These three match names, symbols and tag ends. jinja_sees takes several, parted by spaces. */
bool jinja_sees(const jinja_parser *parser, const char *words);
bool jinja_accept(jinja_parser *parser, const char *word);
void jinja_expect(jinja_parser *parser, const char *word);
jinja_text jinja_expect_name(jinja_parser *parser);
void jinja_unexpected(jinja_parser *parser, const char *wanted);
/* Whether another item comes before `closer`; takes the comma, or the closer. */
bool jinja_more_items(jinja_parser *parser, const char *closer, bool first);
/* Only after true must `nesting` be lowered again. */
bool jinja_nest(jinja_parser *parser);

/* parse_expression.c */
jinja_node *jinja_parse_expression(jinja_parser *parser);
/* One that stops before an inline `if`. */
jinja_node *jinja_parse_condition(jinja_parser *parser);
/* One item, or a tuple of several. */
jinja_node *jinja_parse_tuple(jinja_parser *parser, jinja_node *(*item)(jinja_parser *));
/* From a filter's name on, with those that follow it. */
jinja_node *jinja_parse_filters(jinja_parser *parser, jinja_node *subject);

#endif
