/* Stepping through tokens, and making nodes. */
#include "core/text/template/parser.h"

#include <stdio.h>

jinja_node *jinja_node_make(jinja_parser *parser, jinja_node_kind kind, jinja_node *first,
                            jinja_node *second) {
    jinja_node *node = jinja_allocate(parser->run, 1, sizeof *node);
    node = node ? node : &parser->spare;
    *node = (jinja_node){
        .kind = kind, .line = parser->run->line, .name = JINJA_EMPTY, .parts = {first, second}};
    return node;
}

jinja_node **jinja_link(jinja_node **tail, jinja_node *node) {
    *tail = node;
    return &node->next;
}

void jinja_advance(jinja_parser *parser) {
    parser->run->line = parser->token->line;
    parser->token = parser->token->next;
}

bool jinja_sees(const jinja_parser *parser, const char *words) {
    jinja_token_kind kind = parser->token->kind;
    return parser->run->status == SPK_OK && kind >= TOKEN_CLOSE && kind <= TOKEN_SYMBOL &&
           jinja_among(parser->token->text, words);
}

bool jinja_accept(jinja_parser *parser, const char *word) {
    bool seen = jinja_sees(parser, word);
    if (seen) {
        jinja_advance(parser);
    }
    return seen;
}

void jinja_unexpected(jinja_parser *parser, const char *wanted) {
    parser->run->line = parser->token->line;
    jinja_fail(parser->run, "expected %s, but found '%.*s'", wanted,
               JINJA_SHOW(parser->token->text));
}

void jinja_expect(jinja_parser *parser, const char *word) {
    if (!jinja_accept(parser, word)) {
        char quoted[32];
        snprintf(quoted, sizeof quoted, "'%s'", word);
        jinja_unexpected(parser, quoted);
    }
}

jinja_text jinja_expect_name(jinja_parser *parser) {
    jinja_text name = parser->token->text;
    if (parser->token->kind != TOKEN_NAME) {
        jinja_unexpected(parser, "a name");
    }
    jinja_advance(parser);
    return name;
}

bool jinja_more_items(jinja_parser *parser, const char *closer, bool first) {
    if (!first && !jinja_accept(parser, ",")) {
        jinja_expect(parser, closer);
        return false;
    }
    return !jinja_accept(parser, closer) && parser->run->status == SPK_OK;
}

bool jinja_nest(jinja_parser *parser) {
    if (parser->nesting >= SPK_TEMPLATE_NESTING_LIMIT) {
        jinja_stop(parser->run, SPK_ERROR_LIMIT,
                   "blocks or brackets nest deeper than the limit of %d levels",
                   SPK_TEMPLATE_NESTING_LIMIT);
    }
    parser->nesting += parser->run->status == SPK_OK;
    return parser->run->status == SPK_OK;
}
