"""Function words, which say nothing about a text's subject."""

_ENGLISH = """
a an the this that these those some any each every all both either neither such no nor not
i me my mine myself we our ours ourselves you your yours yourself yourselves
he him his himself she her hers herself it its itself they them their theirs themselves
what which who whom whose when where why how
am is are was were be been being have has had having do does did doing
would shall should can could might must
and but or if because as until while than so then too very just also only own same other
of at by for with about against between into through during before after above below
to from up down in out on off over under again further once here there more most few
s t d ll m re ve isn aren wasn weren hasn haven hadn doesn didn don wouldn shouldn couldn
"""

_RUSSIAN = """
и а но или да нет не ни ли же бы в во на с со к ко у о об от до из за по под над при про для без
я меня мне мной мы нас нам ты тебя тебе вы вас вам он его ему она ее её ей оно они их им
мой моя моё мое мои наш наша наши ваш ваша ваши это этот эта эти тот та те то
что кто где когда куда как какой какая какие почему зачем чтобы если так там тут здесь
был была было были быть есть уже еще ещё только очень
"""

_CHINESE = "的 了 是 在 我 你 他 她 它 们 吗 呢 吧 啊 和 与 这 那 哪 什 么 个 有 不 也 都 就"

STOP_WORDS = frozenset(f"{_ENGLISH} {_RUSSIAN} {_CHINESE}".split())
