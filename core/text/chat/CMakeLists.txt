target_sources(spk_core PRIVATE chat.c conversation.c habits.c sources.c)
